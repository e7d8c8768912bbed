int first_corner(int *corners) {
    return corners[0];
}
