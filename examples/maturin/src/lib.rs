struct Polygon<T> {
    corners: *const T,
}

trait Shape<T> {
    fn first(&self) -> T;
}

impl<T: Copy> Shape<T> for Polygon<T> {
    #[inline(never)]
    fn first(&self) -> T {
        unsafe { self.corners.read_volatile() }
    }
}

#[no_mangle]
pub extern "C" fn first_corner(corners: *const i32) -> i32 {
    Polygon { corners }.first() + 1
}
