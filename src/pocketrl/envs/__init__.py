"""Any environment as a batch of copies: opening it, its spaces, and acting in it."""
