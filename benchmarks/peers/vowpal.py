"""Runs Vowpal Wabbit's command line through its Python package.

usage: vowpal.py ARGUMENT...
"""

import sys

import pylibvw

workspace = pylibvw.vw([*sys.argv[1:], "--quiet"])
workspace.run_parser()
workspace.finish()
