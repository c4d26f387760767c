"""What a recipe is, and what runs its updates, eagerly or compiled."""
