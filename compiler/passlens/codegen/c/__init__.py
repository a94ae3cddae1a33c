"""Generates and compiles C for the CPU.

A kernel is `void name(void **arguments, i64 task, char *scratch)`, and is called once for each task.
"""
