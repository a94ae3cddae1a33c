"""The CPU back end. A kernel is `void name(void **arguments, i64 task, char *scratch)`, called once for each task."""
