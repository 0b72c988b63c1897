"""The built-in policies by name. They are imported only when used."""

BUILTIN_POLICIES = {
    "corners": "holeshot.policies.gates.racer:Corners",
    "pencilnet": "holeshot.policies.gates.racer:PencilNet",
    "sticks": "holeshot.policies.sticks.policy:SticksPolicy",
    "sticks-paper": "holeshot.policies.sticks.paper_policy:SticksPaperPolicy",
    "hover": "holeshot.policies.hover:Hover",
}
