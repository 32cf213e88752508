"""Search for a placement with fewer bends, crossings and empty areas than the rule-based one."""
