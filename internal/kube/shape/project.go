package shape

import "bytes"

// This file goes through JSON that a scan has already checked. It only looks for where values
// end, which is several times quicker than checking them again.

// project leaves in s.doc an unclosed JSON object of what keep selects of a scanned one.
// managedFields, unless it is empty, is put back in the metadata.
func (s *scratch) project(scanned []byte, keep selection, managedFields []byte) {
	s.doc, s.versionAt = append(s.doc[:0], '{'), [2]int{}
	s.eachKept(scanned, keep, func(name, text []byte, keep selection) []byte {
		if string(name) != "metadata" {
			return s.copyValue(text, keep)
		}
		s.doc = append(s.doc, '{')
		if len(managedFields) > 0 {
			s.writeName([]byte("managedFields"))
			s.doc = append(s.doc, managedFields...)
		}
		text = s.eachKept(text, keep, func(name, text []byte, keep selection) []byte {
			start := len(s.doc)
			if text = s.copyValue(text, keep); string(name) == "resourceVersion" {
				s.versionAt = [2]int{start, len(s.doc)}
			}
			return text
		})
		s.doc = append(s.doc, '}')
		return text
	})
}

// eachKept goes through the object that text begins with, and returns what follows it. For each
// member that keep selects it writes the name, and calls write with the text from the value on.
// That returns what follows the value.
func (s *scratch) eachKept(text []byte, keep selection, write func(name, text []byte, keep selection) []byte) []byte {
	for text = skipSeparators(text[1:]); text[0] != '}'; text = skipSeparators(text) {
		end := endOfString(text)
		name := unquote(text[:end])
		text = skipSeparators(text[end:])
		if sub, kept := keep.member(name); kept {
			s.writeName(name)
			text = write(name, text, sub)
		} else {
			text = text[endOfValue(text):]
		}
	}
	return text[1:]
}

// copyValue writes what keep selects of the value that text begins with, and returns what follows.
func (s *scratch) copyValue(text []byte, keep selection) []byte {
	if keep == nil || text[0] != '{' {
		end := endOfValue(text)
		s.doc = append(s.doc, text[:end]...)
		return text[end:]
	}
	s.doc = append(s.doc, '{')
	text = s.eachKept(text, keep, func(_, text []byte, keep selection) []byte { return s.copyValue(text, keep) })
	s.doc = append(s.doc, '}')
	return text
}

func skipSeparators(text []byte) []byte {
	for text[0] == ',' || text[0] == ':' || text[0] <= ' ' {
		text = text[1:]
	}
	return text
}

// endOfValue returns the length of the value that text begins with, which is inside an object.
func endOfValue(text []byte) int {
	for i, depth := 0, 0; ; i++ {
		switch text[i] {
		case '"':
			i += endOfString(text[i:]) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
}

// endOfString returns the length of the string that text begins with, quotes included.
func endOfString(text []byte) int {
	for end := 1; ; end++ {
		end += bytes.IndexByte(text[end:], '"')
		before := end
		for text[before-1] == '\\' {
			before--
		}
		if (end-before)%2 == 0 {
			return end + 1
		}
	}
}

// writeTypeMember adds apiVersion or kind to s.doc, if keep selects it.
func (s *scratch) writeTypeMember(keep selection, name string, text []byte) {
	if _, ok := keep.member([]byte(name)); ok && len(text) > 0 {
		s.writeName([]byte(name))
		s.writeText(text)
	}
}
