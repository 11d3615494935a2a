"""Making a plan physical: strategies, algorithms, exchanges and runtime filters. Start at `distribute`.

It may import `estimates`.
"""
