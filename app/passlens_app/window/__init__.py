"""The desktop window. It reads nothing but a Profile, and imports no part of the compiler."""
