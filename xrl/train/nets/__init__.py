"""A net joins a model to rows of observations: it normalises, masks, and picks actions.

Learning rules see the net as their model, and samplers act with it.
"""
