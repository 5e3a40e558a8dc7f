package shape

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// members calls each for every member of the object that dec is at. each must
// read the member's value, after which name is no longer good.
func members(dec *jsontext.Decoder, what string, each func(name []byte) error) error {
	if err := enter(dec, '{', what); err != nil {
		return err
	}
	for dec.PeekKind() != '}' {
		name, err := dec.ReadValue()
		if err != nil {
			return err
		}
		if err := each(unquote(name)); err != nil {
			return err
		}
	}
	_, err := dec.ReadToken()
	return err
}

// elements calls each for every element of the array that dec is at. each must
// read the element.
func elements(dec *jsontext.Decoder, what string, each func() error) error {
	if err := enter(dec, '[', what); err != nil {
		return err
	}
	for dec.PeekKind() != ']' {
		if err := each(); err != nil {
			return err
		}
	}
	_, err := dec.ReadToken()
	return err
}

// enter reads the token that opens an object or an array.
func enter(dec *jsontext.Decoder, want jsontext.Kind, what string) error {
	token, err := dec.ReadToken()
	if err == nil && token.Kind() != want {
		err = fmt.Errorf("%s is %s, not %s", what, describe(token.Kind()), describe(want))
	}
	return err
}

func describe(kind jsontext.Kind) string {
	switch kind {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return "a string"
	case '0':
		return "a number"
	case 't', 'f':
		return "a boolean"
	case 'n':
		return "null"
	}
	return "a value"
}

// unquote returns the text of a JSON string, in place where it can.
func unquote(quoted []byte) []byte {
	text := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(text, '\\') >= 0 || !utf8.Valid(text) {
		// The only error left is bad UTF-8, which is replaced, as apimachinery does.
		text, _ = jsontext.AppendUnquote(nil, quoted)
	}
	return text
}

// readText reads a string, or null for none, over the contents of dst.
func readText(dec *jsontext.Decoder, dst *[]byte, what string) error {
	value, err := dec.ReadValue()
	switch {
	case err != nil:
		return err
	case value.Kind() == '"':
		*dst = append((*dst)[:0], unquote(value)...)
	case value.Kind() == 'n':
		*dst = (*dst)[:0]
	default:
		return fmt.Errorf("%s is %s, not a string", what, describe(value.Kind()))
	}
	return nil
}

// skip is about twice as fast as Decoder.SkipValue, which goes token by token.
func skip(dec *jsontext.Decoder) error {
	_, err := dec.ReadValue()
	return err
}

// scan reads one object from dec. It notes the object's identity, and leaves in s.doc a
// copy of it, or of only its metadata, less apiVersion, kind and managedFields.
func (s *scratch) scan(dec *jsontext.Decoder, onlyMetadata bool) error {
	s.startObject()
	s.doc = append(s.doc, '{')
	err := members(dec, "the resource", func(name []byte) error {
		switch string(name) {
		case "apiVersion":
			return readText(dec, &s.apiVersion, "apiVersion")
		case "kind":
			return readText(dec, &s.kind, "kind")
		case "metadata":
			s.writeName(name)
			return s.scanMetadata(dec)
		}
		if onlyMetadata {
			return skip(dec)
		}
		_, err := s.copyMember(dec, name)
		return err
	})
	s.doc = append(s.doc, '}')
	return err
}

func (s *scratch) scanMetadata(dec *jsontext.Decoder) error {
	s.doc = append(s.doc, '{')
	err := members(dec, "metadata", func(name []byte) error {
		var text *[]byte
		var what string
		switch string(name) {
		case "managedFields":
			value, err := dec.ReadValue()
			s.managedFields = append(s.managedFields[:0], value...)
			return err
		case "labels":
			return s.scanLabels(dec, name)
		case "namespace":
			text, what = &s.namespace, "metadata.namespace"
		case "name":
			text, what = &s.name, "metadata.name"
		case "uid":
			text, what = &s.uid, "metadata.uid"
		case "resourceVersion":
			text, what = &s.version, "metadata.resourceVersion"
		default:
			_, err := s.copyMember(dec, name)
			return err
		}
		s.writeName(name)
		err := readText(dec, text, what)
		s.writeText(*text)
		return err
	})
	s.metadataEnd = len(s.doc)
	s.doc = append(s.doc, '}')
	return err
}

func (s *scratch) scanLabels(dec *jsontext.Decoder, name []byte) error {
	value, err := s.copyMember(dec, name)
	if err != nil {
		return err
	}
	if value.Kind() == 'n' {
		return nil
	}
	s.labelSlice = *bytes.NewBuffer(value)
	s.labelDecoder.Reset(&s.labelSlice, lenient...)
	return members(&s.labelDecoder, "metadata.labels", func(key []byte) error {
		// key stays good, since a decoder of a slice never moves its bytes.
		err := readText(&s.labelDecoder, &s.text, "a label")
		addLabel(&s.labels, key, s.text)
		return err
	})
}

// copyMember reads the value of a member, and adds the member to s.doc.
func (s *scratch) copyMember(dec *jsontext.Decoder, name []byte) (jsontext.Value, error) {
	s.writeName(name)
	value, err := dec.ReadValue()
	s.doc = append(s.doc, value...)
	return value, err
}

func (s *scratch) writeName(name []byte) {
	if s.doc[len(s.doc)-1] != '{' {
		s.doc = append(s.doc, ',')
	}
	s.writeText(name)
	s.doc = append(s.doc, ':')
}

func (s *scratch) writeText(text []byte) {
	s.doc, _ = jsontext.AppendQuote(s.doc, text) // bad UTF-8 is replaced
}
