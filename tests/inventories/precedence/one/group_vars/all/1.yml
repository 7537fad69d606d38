a: all
b: all
order: first
