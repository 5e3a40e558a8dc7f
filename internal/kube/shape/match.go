package shape

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"k8s.io/client-go/util/jsonpath"
)

// A matcher evaluates a parsed field path. client-go's own evaluator will not
// do for values that are compared and paths that tenants write: it returns a
// wildcard's matches in random order, lets one odd element fail a whole filter,
// quotes the object in its errors, and takes exponential time over unions.
type matcher struct {
	// budget is how many more values may be visited. Once it is negative the
	// result is incomplete.
	budget int
	// most is how many values one step may match.
	most int
	// lenient lets names in a row be the parts of a key with dots, and a number be an index.
	// ambiguous is set if that has found several values.
	lenient, ambiguous bool
}

// What a path may do beyond what the size of its object allows.
const (
	visitsPerValue = 8
	spareValues    = 1024
	spareBytes     = 64 << 10
)

// newMatcher bounds the work by the size of root. A path that visits no value twice needs
// a fraction of it.
func newMatcher(root any) *matcher {
	values := weigh(root, 1, 0, math.MaxInt) + spareValues
	return &matcher{budget: visitsPerValue * values, most: values}
}

// weigh adds up so much for each value in a tree, and for each byte of its text. It stops
// soon after it has passed limit.
func weigh(value any, perValue, perByte, limit int) int {
	weight := perValue
	switch value := value.(type) {
	case string:
		weight += perByte * len(value)
	case []any:
		for i := 0; i < len(value) && weight <= limit; i++ {
			weight += weigh(value[i], perValue, perByte, limit-weight)
		}
	case map[string]any:
		for name, member := range value {
			if weight += perByte*len(name) + weigh(member, perValue, perByte, limit-weight); weight > limit {
				break
			}
		}
	}
	return weight
}

// spend reports whether the matcher may go on, having visited so many values and matched so many.
func (m *matcher) spend(visited, matched int) bool {
	if m.budget -= visited; matched > m.most {
		m.budget = -1
	}
	return m.budget >= 0
}

func (m *matcher) match(steps []jsonpath.Node, root any) []any {
	values := []any{root}
	for len(steps) > 0 && len(values) > 0 {
		names := 0
		for m.lenient && names < len(steps) && isName(steps[names]) {
			names++
		}
		var next []any
		for _, value := range values {
			before := len(next)
			if names > 0 {
				next = m.follow(next, steps[:names], value)
				m.ambiguous = m.ambiguous || len(next) > before+1
			} else {
				next = m.step(next, steps[0], value)
			}
			if !m.spend(1+len(next)-before, len(next)) {
				return nil
			}
		}
		values, steps = next, steps[max(names, 1):]
	}
	return values
}

func isName(step jsonpath.Node) bool {
	_, ok := step.(*jsonpath.FieldNode)
	return ok
}

// follow appends what some names in a row lead to, in every way that they can be joined.
func (m *matcher) follow(matches []any, names []jsonpath.Node, value any) []any {
	if len(names) == 0 {
		return append(matches, value)
	}
	if !m.spend(1, len(matches)) {
		return matches
	}
	keys := joinable(names)
	switch value := value.(type) {
	case []any:
		if i, ok := indexOf(keys[0]); ok && i < len(value) {
			matches = m.follow(matches, names[1:], value[i])
		}
	case map[string]any:
		for i, key := range keys {
			if member, ok := value[key]; ok {
				matches = m.follow(matches, names[i+1:], member)
			}
		}
	}
	return matches
}

// step appends what one step matches in value.
func (m *matcher) step(matches []any, step jsonpath.Node, value any) []any {
	object, _ := value.(map[string]any)
	array, _ := value.([]any)
	switch step := step.(type) {
	case *keyNode:
		matches = m.step(matches, &step.FieldNode, value)
	case *jsonpath.FieldNode:
		if member, ok := object[step.Value]; ok {
			matches = append(matches, member)
		}
	case *jsonpath.WildcardNode:
		for _, name := range slices.Sorted(maps.Keys(object)) {
			matches = append(matches, object[name])
		}
		matches = append(matches, array...)
	case *jsonpath.ArrayNode:
		matches = appendSlice(matches, array, step.Params)
	case *jsonpath.UnionNode:
		for _, branch := range step.Nodes {
			if m.spend(0, len(matches)) {
				matches = append(matches, m.match(branch.Nodes, value)...)
			}
		}
	case *jsonpath.FilterNode:
		for _, element := range array {
			if m.budget--; m.budget >= 0 && m.passes(step, element) {
				matches = append(matches, element)
			}
		}
	}
	return matches
}

// appendSlice appends array[start:end:stride]. Negative bounds count from the
// end, and what lies outside the array is no match.
func appendSlice(matches, array []any, params [3]jsonpath.ParamsEntry) []any {
	bound := func(p jsonpath.ParamsEntry, otherwise int) int {
		switch {
		case !p.Known:
			return otherwise
		case p.Value < 0:
			return p.Value + len(array)
		}
		return p.Value
	}
	start, end, stride := bound(params[0], 0), bound(params[1], len(array)), bound(params[2], 1)
	if params[1].Derived { // a single index
		end = min(start, len(array)) + 1
	}
	for i := max(start, 0); i < min(end, len(array)); i += min(stride, len(array)) {
		matches = append(matches, array[i])
	}
	return matches
}

func (m *matcher) passes(filter *jsonpath.FilterNode, element any) bool {
	left := m.operand(filter.Left, element)
	if filter.Operator == "exists" {
		return len(left) > 0
	}
	right := m.operand(filter.Right, element)
	if len(left) != 1 || len(right) != 1 {
		return false
	}
	order, ordered := compare(left[0], right[0])
	equal := ordered && order == 0
	if b, ok := left[0].(bool); ok {
		equal = right[0] == b
	}
	switch filter.Operator {
	case "==":
		return equal
	case "!=":
		return !equal
	case "<":
		return ordered && order < 0
	case "<=":
		return ordered && order <= 0
	case ">":
		return ordered && order > 0
	}
	return ordered && order >= 0
}

func (m *matcher) operand(side *jsonpath.ListNode, element any) []any {
	if value, ok := literal(side.Nodes); ok {
		return []any{value}
	}
	return m.match(side.Nodes, element)
}

// compare orders two strings or two numbers.
func compare(a, b any) (order int, ok bool) {
	switch a := a.(type) {
	case string:
		b, ok := b.(string)
		return cmp.Compare(a, b), ok
	case int64:
		if b, ok := b.(int64); ok {
			return cmp.Compare(a, b), true
		}
		return compare(float64(a), b)
	case float64:
		if b, ok := b.(int64); ok {
			return cmp.Compare(a, float64(b)), true
		}
		b, ok := b.(float64)
		return cmp.Compare(a, b), ok
	}
	return 0, false
}
