package shape

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// likeAPIMachinery is encoding/json, but case-sensitive and with whole numbers
// as int64. Errors keep their new form, which says where they arose.
var likeAPIMachinery = json.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	json.MatchCaseInsensitiveNames(false),
	jsonv1.ReportErrorsWithLegacySemantics(false),
	json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, v *any) (err error) {
		*v, err = readAny(dec, nil)
		return err
	})),
)

// A projection turns objects of one kind into one shape.
type projection struct {
	*plan
	shape Shape
	kind  string
}

// fill sets o's Value or Err from the document in s.
func (d projection) fill(s *scratch, o *Object) {
	o.Value, o.Err = d.value(s, o)
	if start, end := s.versionAt[0], s.versionAt[1]; d.hidesVersion && o.Err == nil && end > 0 {
		s.doc = slices.Replace(s.doc, start, end, '"', '1', '"')
		if unversioned, err := d.value(s, o); err == nil {
			o.unversioned = &unversioned
		}
	}
}

// value decodes s.doc. Its errors end up in conditions and on the debug page,
// so they name fields and never quote values.
func (d projection) value(s *scratch, o *Object) (any, error) {
	if tooDeep(s.doc) {
		return nil, failure.New(failure.Misfit, "%s %q does not fit %s: it is nested more than %d deep", d.kind, o.key(), d.shape, maxDepth)
	}
	var value any
	var err error
	switch d.shape.structType {
	case nil:
		if value, err = readAny(s.over(s.doc), &s.strings); err == nil {
			return d.match(value, len(s.doc), o)
		}
	case unstructuredType:
		value, err = readAny(s.over(s.doc), &s.strings)
		content, _ := value.(map[string]any)
		value = &unstructured.Unstructured{Object: content}
	default:
		value, err = readStruct(s.doc, d.shape)
		if d.shape.readsLoosely() && (err != nil || d.hasStatus && misspelled(s.doc)) {
			if doc, changed := tighten(s.doc, d.shape.structType); changed {
				value, err = readStruct(doc, d.shape)
			}
		}
	}
	if err != nil {
		return nil, failure.New(failure.Misfit, "%s %q does not fit %s: %s", d.kind, o.key(), d.shape, explainMisfit(err))
	}
	return value, nil
}

func (d projection) match(root any, size int, o *Object) (any, error) {
	m := newMatcher(root)
	var matches []any
	if d.steps != nil {
		matches = m.match(d.steps, root)
	}
	if len(matches) == 0 && m.budget >= 0 && d.lenient != nil {
		m = newMatcher(root)
		m.lenient = true
		matches = m.match(d.lenient, root)
	}
	switch {
	case m.budget < 0, len(matches) > 1 && weigh(matches, 1, 1, size+spareBytes) > size+spareBytes:
		return nil, failure.New(failure.Misfit, "%s %q does not fit %s: the path matches the same values too many times", d.kind, o.key(), d.shape)
	case m.ambiguous:
		return nil, failure.New(failure.Misfit, `%s %q does not fit %s: its dots can be read in several ways; quote each key that has one, as in .data["tls.crt"]`,
			d.kind, o.key(), d.shape)
	case len(matches) > 1:
		return matches, nil
	case len(matches) == 1 && matches[0] != nil:
		return matches[0], nil
	}
	return nil, failure.New(failure.FieldMissing, "%s %q has no value at %s", d.kind, o.key(), d.shape.path)
}

var errPanicked = errors.New("an unmarshal method panicked")

func readStruct(doc []byte, s Shape) (value any, err error) {
	defer func() {
		if recover() != nil {
			value, err = nil, errPanicked
		}
	}()
	if s.decodesItself() {
		return s.decoding.Decode(doc)
	}
	t := s.structType
	value = reflect.New(t).Interface()
	if s.matchesAnyCase() {
		return value, stdjson.Unmarshal(doc, value)
	}
	if err = json.Unmarshal(doc, value, likeAPIMachinery); err == nil {
		return value, nil
	}
	// The fast decoder refuses some struct declarations that apimachinery
	// tolerates, such as a tag on an unexported field, so that has the last word.
	value = reflect.New(t).Interface()
	verdict := kjson.Unmarshal(doc, value)
	if verdict == nil {
		return value, nil
	}
	return nil, errors.Join(verdict, err)
}

// transform replaces o's Value by what the shape's Decoding makes of it.
func (s Shape) transform(kind string, o *Object) {
	if s.decoding == nil || s.decoding.Transform == nil || o.Err != nil {
		return
	}
	fail := func(cause any) {
		o.Value, o.Err = nil, failure.New(failure.Misfit, "the transform of %s %q failed: %v", kind, o.key(), cause)
	}
	defer func() {
		if cause := recover(); cause != nil {
			fail(cause)
		}
	}()
	switch value, err := s.decoding.Transform(o.Value); {
	case err != nil:
		fail(err)
	case reflect.TypeOf(value) != reflect.TypeOf(o.Value) || reflect.ValueOf(value).IsNil():
		fail(fmt.Sprintf("it returned %T, and not an object of type %T", value, o.Value))
	default:
		o.Value, o.unversioned = value, nil
	}
}

// readAny decodes a value as unstructured does.
func readAny(dec *jsontext.Decoder, cache *stringCache) (any, error) {
	switch dec.PeekKind() {
	case '{':
		object := map[string]any{}
		err := members(dec, "a field", func(name []byte) (err error) {
			key := cache.intern(name)
			object[key], err = readAny(dec, cache)
			return err
		})
		return object, err
	case '[':
		array := []any{}
		err := elements(dec, "a field", func() error {
			element, err := readAny(dec, cache)
			array = append(array, element)
			return err
		})
		return array, err
	}
	value, err := dec.ReadValue()
	if err != nil {
		return nil, err
	}
	switch value.Kind() {
	case '"':
		return cache.intern(unquote(value)), nil
	case '0':
		if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
			return n, nil
		}
		n, err := strconv.ParseFloat(string(value), 64)
		if err != nil {
			return nil, &json.SemanticError{JSONPointer: dec.StackPointer(), JSONKind: '0', GoType: reflect.TypeOf(n)}
		}
		return n, nil
	case 'n':
		return nil, nil
	}
	return value.Kind() == 't', nil
}

func explainMisfit(err error) string {
	semantic, located := errors.AsType[*json.SemanticError](err)
	located = located && semantic.JSONPointer != "" && semantic.GoType != nil
	// An object fails to be a struct only through the struct's declaration or
	// its method, and then apimachinery may know better.
	vague := !located || semantic.JSONKind == '{' && semantic.GoType.Kind() == reflect.Struct
	if legacy, ok := errors.AsType[*stdjson.UnmarshalTypeError](err); ok && vague && legacy.Field != "" {
		return fmt.Sprintf("field .%s is not a valid %s", legacy.Field, typeName(legacy.Type))
	}
	if located {
		return fmt.Sprintf("field %s holds %s that is not a valid %s",
			pathOf(semantic.JSONPointer), describe(semantic.JSONKind), typeName(semantic.GoType))
	}
	if errors.Is(err, errPanicked) {
		return err.Error()
	}
	return "an unmarshal method returned an error"
}

// pathOf spells a JSON pointer as a field path.
func pathOf(pointer jsontext.Pointer) string {
	var path strings.Builder
	for token := range pointer.Tokens() {
		if _, err := strconv.ParseUint(token, 10, 32); err == nil {
			path.WriteString("[" + token + "]")
		} else {
			path.WriteString("." + strings.ReplaceAll(token, ".", `\.`))
		}
	}
	return path.String()
}
