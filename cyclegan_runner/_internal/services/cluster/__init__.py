"""One interface to one device, several devices in a process, or Horovod's ranks."""
