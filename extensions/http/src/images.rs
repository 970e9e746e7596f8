const READABLE: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// What to say in place of an image that the server would refuse. It would otherwise stay in the
/// history, and fail every later request.
pub fn unreadable_image(media_type: &str, base64: &str, max_mib: usize) -> Option<String> {
    if !READABLE.contains(&media_type) {
        return Some(format!("[An image is left out, since its type is {media_type}.]"));
    }
    (base64.len() > max_mib << 20)
        .then(|| format!("[An image is left out, since it is larger than {max_mib} MiB.]"))
}
