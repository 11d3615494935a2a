"""Key columns: how they are hashed, numbered and ordered, so that equal values agree in every encoding."""
