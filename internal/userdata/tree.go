package userdata

import "math/rand/v2"

// A tree is a sorted map that is never changed in place: a treap, ordered by key
// and kept shallow by random ranks. The nil tree is empty.
type tree struct {
	key         string
	value       []byte
	rank        uint64 // not below that of any node under it
	left, right *tree
}

// with returns a tree in which key has value, or is missing if value is nil.
func (t *tree) with(key string, value []byte) *tree {
	below, above := t.split(key)
	if value != nil {
		below = join(below, &tree{key: key, value: value, rank: rand.Uint64()})
	}
	return join(below, above)
}

// split returns the entries below key and those above it.
func (t *tree) split(key string) (below, above *tree) {
	if t == nil {
		return nil, nil
	}
	if key == t.key {
		return t.left, t.right
	}
	node := *t
	if key < t.key {
		below, node.left = t.left.split(key)
		return below, &node
	}
	node.right, above = t.right.split(key)
	return &node, above
}

// join merges two trees whose keys are all in order.
func join(below, above *tree) *tree {
	switch {
	case below == nil:
		return above
	case above == nil:
		return below
	case below.rank >= above.rank:
		node := *below
		node.right = join(below.right, above)
		return &node
	default:
		node := *above
		node.left = join(below, above.left)
		return &node
	}
}

// firstFrom returns the first entry whose key is not below key, or nil.
func (t *tree) firstFrom(key string) *tree {
	var first *tree
	for t != nil {
		if t.key < key {
			t = t.right
		} else {
			first, t = t, t.left
		}
	}
	return first
}
