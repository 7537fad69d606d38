f: two-parent
