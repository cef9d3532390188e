"""The default learner: it fits a model, plans in that, and teaches the plan to a policy."""
