//! A map for a few keys, which only grows, and so can lend its values and be read with no lock.

use std::borrow::Borrow;

use once_cell::sync::OnceCell;

/// Threads that ask for one missing key make its value once. They do not hold up threads that ask for any other key.
pub(crate) struct OnceList<K, V>(OnceCell<Box<Node<K, V>>>);

struct Node<K, V> {
    key: K,
    value: OnceCell<V>,
    rest: OnceList<K, V>,
}

impl<K, V> OnceList<K, V> {
    pub const fn new() -> OnceList<K, V> {
        OnceList(OnceCell::new())
    }

    /// The cell that holds the value for `key`, or is to hold it.
    pub fn cell<Q>(&self, key: &Q) -> &OnceCell<V>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned = K> + ?Sized,
    {
        let new = || -> Box<Node<K, V>> {
            Box::new(Node { key: key.to_owned(), value: OnceCell::new(), rest: OnceList::new() })
        };
        let mut node = self.0.get_or_init(new);
        while node.key.borrow() != key {
            node = node.rest.0.get_or_init(new);
        }
        &node.value
    }
}
