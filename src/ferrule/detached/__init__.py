"""Runs that outlive their reader: started in the background, and watched, steered and cancelled from anywhere."""
