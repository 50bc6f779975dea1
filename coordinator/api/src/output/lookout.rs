//! Watches text for markers, holding back only what may yet be one and the white space before it.

#[derive(Default)]
pub(super) struct Lookout {
    space: String,
    begun: String,
}

pub(super) struct Sighting {
    pub marker: &'static str,
    pub space_before: String,
}

impl Lookout {
    /// Text that is now known to lead to no marker is added to `passed`.
    pub fn push(
        &mut self,
        character: char,
        markers: &[&'static str],
        passed: &mut String,
    ) -> Option<Sighting> {
        self.begun.push(character);
        while !self.begun.is_empty() {
            match markers.iter().find(|marker| marker.starts_with(&self.begun)) {
                Some(&marker) if marker.len() == self.begun.len() => {
                    self.begun.clear();
                    return Some(Sighting {
                        marker,
                        space_before: std::mem::take(&mut self.space),
                    });
                }
                Some(_) => break,
                None => {
                    let first = self.begun.remove(0);
                    self.space.push(first);
                    if !first.is_whitespace() {
                        passed.extend(self.space.drain(..));
                    }
                }
            }
        }
        None
    }

    pub fn take_held(&mut self) -> String {
        let Self { space, begun } = std::mem::take(self);
        space + &begun
    }
}
