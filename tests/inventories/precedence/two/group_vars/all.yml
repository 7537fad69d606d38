b: two-all
g: two-all
