pub fn examine(
    _: &mut [crate::PortedFile],
    _: &[&'static crate::Rule],
    _: crate::Audience,
) -> std::collections::BTreeMap<String, &'static str> {
    Default::default()
}
