"""What depends on the OS, the CPU or CPython. It uses nothing else of tfcy's."""
