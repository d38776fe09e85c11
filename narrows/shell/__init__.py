"""Reads a shell command into the simple commands that it would run. It runs none of them.

`reader.read` is the way in. `scanner` finds the words, `syntax` has tree-sitter parse the structure around them, and
`reader` follows that structure, expanding words and looking inside programs that start other programs.
"""
