"""Finds where a held call would act, and what it depends on. `surroundings.of` is the way in."""
