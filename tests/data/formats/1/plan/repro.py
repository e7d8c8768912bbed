import shapely

print("start")
print(shapely.box(0, 0, 1, 1).area)
