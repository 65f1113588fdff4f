package idemhttp

import (
	"iter"
	"net/http"
	"slices"
	"strings"
)

// A change is what a handler did to one header field. Only changes are stored, so what outer
// middleware sets for one request does not reach the answer to another.
type change struct {
	name    string
	outer   []string // what the field held when the handler started
	values  []string // what the handler left; a field with no values suppresses net/http's default
	deleted bool
}

// changesBetween lists the differences between two headers, sorted by name. The body's type counts
// as a change whoever set it, because it has to stay with the body.
func changesBetween(outer, inner http.Header) []change {
	changes := make([]change, 0, len(inner))
	for name, values := range inner {
		if was, ok := outer[name]; !ok || !slices.Equal(was, values) || name == "Content-Type" {
			changes = append(changes, change{name: name, outer: was, values: slices.Clone(values)})
		}
	}
	for name, was := range outer {
		if _, ok := inner[name]; !ok {
			changes = append(changes, change{name: name, outer: was, deleted: true})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return strings.Compare(a.name, b.name) })
	return changes
}

// apply makes the change to h. If outer middleware has given the field another value than the
// handler saw, that value belongs to this request and stays.
func (c change) apply(h http.Header) {
	now := h[c.name]
	switch {
	case slices.Equal(now, c.outer), c.name == "Content-Type":
		c.overwrite(h)
	case c.appends():
		now = slices.Clone(now)
		for _, v := range c.values[len(c.outer):] {
			if !slices.Contains(c.outer, v) && !slices.Contains(now, v) {
				now = append(now, v)
			}
		}
		h[c.name] = now
	case len(now) == 0:
		c.overwrite(h)
	}
}

func (c change) overwrite(h http.Header) {
	if c.deleted {
		delete(h, c.name)
	} else {
		h[c.name] = slices.Clone(c.values)
	}
}

// appends reports whether the handler added to a list rather than set a value.
func (c change) appends() bool {
	isList := len(c.outer) > 0 || c.name == "Vary" || c.name == "Set-Cookie"
	return isList && len(c.values) > len(c.outer) && slices.Equal(c.values[:len(c.outer)], c.outer)
}

func (c change) is(name string) bool {
	return strings.EqualFold(strings.TrimPrefix(c.name, http.TrailerPrefix), name)
}

// neverReplayed are the fields that belong to one session or one connection.
var neverReplayed = []string{
	"Set-Cookie", "Set-Cookie2",
	"Connection", "Keep-Alive", "Proxy-Connection", "TE", "Transfer-Encoding", "Upgrade",
	"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization",
}

// without returns a copy of changes that leaves out the named fields.
func without(changes []change, names []string) []change {
	return slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return slices.ContainsFunc(names, c.is) })
}

// valuesOf returns the values that the handler gave the named field, however it spelled the name.
func valuesOf(changes []change, name string) []string {
	var values []string
	for _, c := range changes {
		if c.is(name) {
			values = append(values, c.values...)
		}
	}
	return values
}

// elements yields the items of a field that is a comma-separated list.
func elements(values []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, value := range values {
			for item := range strings.SplitSeq(value, ",") {
				item = strings.TrimSpace(item)
				if item != "" && !yield(item) {
					return
				}
			}
		}
	}
}
