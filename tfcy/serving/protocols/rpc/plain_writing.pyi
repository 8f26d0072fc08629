"""Only compiled modules can call this one."""
