"""The program behind `make test-gpu`. docs/test-gpu.md describes it.

It needs only the standard library. What needs more runs in a child process, which has a deadline.
"""
