"""Run the command as `python -m lstm_diagrams`."""

from lstm_diagrams.cli import main

main()
