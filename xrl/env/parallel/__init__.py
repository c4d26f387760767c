"""`make_vec` and its actors. The public names are exported by `xrl.env`.

A step goes from `actor_vector_env`, through one `env_actor_proxy` for each actor, to `env_actor`.
When the actors are on this host it goes through `shared_step` instead, and its arrays stay in
`shared_memory`. `space_codec` and `infos` pack what travels, and `restarts` decides whether a
failed env is rebuilt.
"""

# Import nothing here: the function `make_vec` would hide the module of the same name.
