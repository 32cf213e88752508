"""Extensions that draw figures inside Markdown and Sphinx documents."""
