"""The stages that find a feature, shared by every study that steers one."""
