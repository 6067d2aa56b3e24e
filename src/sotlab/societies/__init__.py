"""Protocols between speakers, and between voices inside one."""
