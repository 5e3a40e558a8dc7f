package shape

import (
	"cmp"
	"maps"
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
}

func (m *matcher) match(steps []jsonpath.Node, root any) []any {
	values := []any{root}
	for _, step := range steps {
		var next []any
		for _, value := range values {
			before := len(next)
			next = m.step(next, step, value)
			if m.budget -= 1 + len(next) - before; m.budget < 0 {
				return nil
			}
		}
		values = next
	}
	return values
}

// step appends what one step matches in value.
func (m *matcher) step(matches []any, step jsonpath.Node, value any) []any {
	object, _ := value.(map[string]any)
	array, _ := value.([]any)
	switch step := step.(type) {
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
			matches = append(matches, m.match(branch.Nodes, value)...)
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
