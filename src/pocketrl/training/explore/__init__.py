"""What leads a trainer to rewards that chance would not find."""
