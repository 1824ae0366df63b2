from hypothesis import settings

# Seeded, so that every run tries the same examples.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")
