package memory

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A handout is a value that a read has returned, as it was then.
type handout struct {
	from *subscription
	json []byte
}

// handOut remembers values for Check. It needs s.mu.
func (s *Source) handOut(from *subscription, objects ...*shape.Object) {
	for _, o := range objects {
		if _, known := s.handouts[o]; o != nil && o.Value != nil && !known {
			// Comparing JSON ignores what a value only caches, as a Quantity does its text.
			if text, err := json.Marshal(o.Value); err == nil {
				s.handouts[o] = handout{from, text}
			}
		}
	}
}

// Check panics if a value that was read has been modified. In
// production that would change what every other reader gets. It is no error, since a
// test that expects one would pass.
func (s *Source) Check() {
	for _, each := range s.all() {
		each.check()
	}
}

func (s *Source) check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for o, was := range s.handouts {
		if now, _ := json.Marshal(o.Value); !bytes.Equal(now, was.json) {
			delete(s.handouts, o)
			panic(fmt.Sprintf("the result of a read of %s %q was modified, but it is shared and read-only: change a copy instead\nread as: %s\nnow:     %s",
				was.from.query.Kind.Kind, o.Name, was.json, now))
		}
		if current, _ := was.from.cached.Get(o.Namespace, o.Name); current != o {
			delete(s.handouts, o) // nobody will read it again
		}
	}
}
