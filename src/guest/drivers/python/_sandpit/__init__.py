"""The modules of the Python driver. ../driver.py is the entry point."""
