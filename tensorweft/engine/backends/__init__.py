"""The backend interface, devices, and the data that they hold."""
