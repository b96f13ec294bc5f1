"""What is drawn of a fault tree: its failure logic, with like parts once, cut by depth or by share."""
