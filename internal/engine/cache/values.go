package cache

import (
	"math/bits"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// values holds an object in each shape that is read, but for Metadata. The zero value is empty.
type values struct {
	// object is in the first shape.
	object *shape.Object
	shapes
}

// shapes are the rest of an entry's values. Once an entry has them they are never changed.
type shapes struct {
	first  shape.Shape
	others map[shape.Shape]*shape.Object
	// size is an estimate of the bytes of all the values.
	size int
}

func (v *values) get(s shape.Shape) *shape.Object {
	if v.first == s {
		return v.object
	}
	return v.others[s]
}

func (v *values) add(s shape.Shape, o *shape.Object) {
	switch {
	case v.object == nil:
		v.first, v.object = s, o
	case v.others == nil:
		v.others = map[shape.Shape]*shape.Object{s: o}
	default:
		v.others[s] = o
	}
}

// noShapes are those of an entry that has no values.
var noShapes = &shapes{}

// sharedShapes lets entries of one shape and about one size, as most are, share their shapes.
// It holds the latest few.
type sharedShapes [64]*shapes

// sizeDigits is how many binary digits of a size count.
const sizeDigits = 5

func (shared *sharedShapes) of(v values) *shapes {
	switch {
	case v.object == nil:
		return noShapes
	case v.others != nil:
		return new(v.shapes)
	}
	dropped := max(bits.Len(uint(v.size))-sizeDigits, 0)
	digits := (v.size + 1<<dropped/2) >> dropped
	slot, size := &shared[(dropped<<(sizeDigits-1)+digits)%len(shared)], digits<<dropped
	if *slot == nil || (*slot).first != v.first || (*slot).size != size {
		*slot = &shapes{first: v.first, size: size}
	}
	return *slot
}
