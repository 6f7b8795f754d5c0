"""Pathways written in Python. src/model/plugin/ is the other end."""


class PluginError(Exception):
    """What is wrong with a plugin, in words for its author. If the plugin's own code raised, that is the cause."""
