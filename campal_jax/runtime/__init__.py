"""Devices, hosts, random keys and progress."""
