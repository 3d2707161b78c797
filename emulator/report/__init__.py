"""``--report``: what would be slow or missing in a run on a card, by source line.

`observer/` gives each event its line inside the command's processes, which write their events to a
folder. `command` waits for them, `summary` adds the events up, and `text` shows the worst lines.
"""
