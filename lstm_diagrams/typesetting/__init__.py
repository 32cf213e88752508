"""Typeset text and maths as measured glyph outlines."""
