//! The page table: who holds each page of the KV cache, and which prompts the pages remember.
//!
//! A page is *held* by one sequence or more, *idle* (unheld, but still of use to a later prompt) or
//! *blank*. New pages come from the blank ones, and then from those idle for longest.

use std::collections::{BTreeMap, HashMap};

use lazaret_backend::{PAGE_TOKENS, PageId, TokenId};

/// Names a page's contents: a salt, and every token from position 0 to the end of the page. The
/// hash is cryptographic, since a collision would hand one user another's prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PrefixKey(blake3::Hash);

impl PrefixKey {
    /// One key for each whole page of `prompt`.
    pub fn chain(salt: &[u8], prompt: &[TokenId]) -> Vec<Self> {
        let mut parent = blake3::Hash::from(blake3::derive_key("lazaret prefix cache salt", salt));
        let key = |page: &[TokenId; PAGE_TOKENS]| {
            let bytes = page.map(|token| token.0.to_le_bytes());
            parent = blake3::keyed_hash(parent.as_bytes(), bytes.as_flattened());
            Self(parent)
        };
        prompt.as_chunks().0.iter().map(key).collect()
    }
}

#[derive(Clone, Default)]
struct Page {
    holders: u32,
    key: Option<PrefixKey>,
    idle_since: u64,
}

pub(crate) struct PageTable {
    pages: Vec<Page>,
    blank: Vec<PageId>,
    idle: BTreeMap<u64, PageId>,
    cached: HashMap<PrefixKey, PageId>,
    releases: u64,
}

impl PageTable {
    pub fn new(pages: usize) -> Self {
        Self {
            pages: vec![Page::default(); pages],
            blank: (0..pages as u32).rev().map(PageId).collect(),
            idle: BTreeMap::new(),
            cached: HashMap::new(),
            releases: 0,
        }
    }

    /// How many pages nobody holds.
    pub fn available(&self) -> usize {
        self.blank.len() + self.idle.len()
    }

    /// The cached pages for as many of `keys` as there are, from the first on.
    pub fn find(&self, keys: &[PrefixKey]) -> Vec<PageId> {
        keys.iter().map_while(|key| self.cached.get(key).copied()).collect()
    }

    /// Holds the pages `found` and adds new ones up to `total`, if that leaves `spare` available.
    pub fn claim(&mut self, found: &[PageId], total: usize, spare: usize) -> Option<Vec<PageId>> {
        let shared = found.iter().filter(|page| self.pages[page.0 as usize].holders > 0).count();
        if self.available() < total - shared + spare {
            return None;
        }
        for id in found {
            let page = &mut self.pages[id.0 as usize];
            if page.holders == 0 {
                self.idle.remove(&page.idle_since);
            }
            page.holders += 1;
        }
        let new = std::iter::from_fn(|| self.take());
        Some(found.iter().copied().chain(new).take(total).collect())
    }

    /// Holds one page to write to.
    pub fn take(&mut self) -> Option<PageId> {
        let id = self.blank.pop().or_else(|| Some(self.idle.pop_first()?.1))?;
        let page = &mut self.pages[id.0 as usize];
        if let Some(key) = page.key.take() {
            self.cached.remove(&key);
        }
        page.holders = 1;
        Some(id)
    }

    /// Offers a held page, now full, to later prompts. The first page with a key keeps it.
    pub fn publish(&mut self, id: PageId, key: PrefixKey) {
        if *self.cached.entry(key).or_insert(id) == id {
            self.pages[id.0 as usize].key = Some(key);
        }
    }

    /// Lets go of a sequence's pages, last first: a prefix must outlive the pages that follow it.
    pub fn release(&mut self, pages: &[PageId]) {
        for &id in pages.iter().rev() {
            let page = &mut self.pages[id.0 as usize];
            page.holders -= 1;
            match (page.holders, page.key) {
                (0, None) => self.blank.push(id),
                (0, Some(_)) => {
                    self.releases += 1;
                    page.idle_since = self.releases;
                    self.idle.insert(self.releases, id);
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(salt: &str, pages: &[u32]) -> Vec<PrefixKey> {
        let prompt: Vec<_> = pages.iter().flat_map(|&t| [TokenId(t); PAGE_TOKENS]).collect();
        PrefixKey::chain(salt.as_bytes(), &prompt)
    }

    fn prefill(table: &mut PageTable, keys: &[PrefixKey]) -> Vec<PageId> {
        let pages = table.claim(&table.find(keys), keys.len(), 0).unwrap();
        pages.iter().zip(keys).for_each(|(&page, &key)| table.publish(page, key));
        pages
    }

    #[test]
    fn a_page_is_found_only_under_its_salt_and_after_its_own_prefix() {
        let mut table = PageTable::new(4);
        let pages = prefill(&mut table, &keys("a", &[1, 2]));
        assert_eq!(table.find(&keys("a", &[1, 2, 3])), pages);
        assert_eq!(table.find(&keys("a", &[1, 3])), pages[..1]);
        assert_eq!(table.find(&keys("a", &[2, 2])[1..]), []);
        assert_eq!(table.find(&keys("b", &[1, 2])), []);
    }

    #[test]
    fn part_of_a_page_has_no_key() {
        assert_eq!(PrefixKey::chain(b"", &[TokenId(1); 2 * PAGE_TOKENS - 1]).len(), 1);
    }

    #[test]
    fn the_prompt_unused_for_longest_is_evicted_first_and_from_its_end() {
        let mut table = PageTable::new(4);
        let (first, second) = (keys("", &[1, 2]), keys("", &[3, 4]));
        for prompt in [&first, &second, &first] {
            let pages = prefill(&mut table, prompt);
            table.release(&pages);
        }
        table.take().unwrap();
        assert_eq!((table.find(&first).len(), table.find(&second).len()), (2, 1));
    }

    #[test]
    fn a_shared_page_is_held_until_its_last_holder_lets_go() {
        let mut table = PageTable::new(1);
        let first = prefill(&mut table, &keys("", &[1]));
        let second = prefill(&mut table, &keys("", &[1]));
        table.release(&first);
        assert_eq!(table.take(), None);
        table.release(&second);
        assert_eq!(table.take(), Some(first[0]));
    }

    #[test]
    fn a_claim_that_does_not_fit_changes_nothing() {
        let mut table = PageTable::new(3);
        let pages = prefill(&mut table, &keys("", &[1, 2]));
        table.release(&pages);
        assert_eq!(table.claim(&pages, 3, 1), None);
        assert_eq!((table.available(), table.find(&keys("", &[1, 2]))), (3, pages));
    }
}
