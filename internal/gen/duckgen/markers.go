package duckgen

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"

	"k8s.io/gengo/v2"
	"k8s.io/gengo/v2/codetags"
)

// A declaration is what gengo's model leaves out of a marked type: where it
// stands, whether it is an alias, and the body of a method.
type declaration struct {
	name           string
	at             token.Position
	alias, generic bool
	// hasFullType says that the type has Knative's GetFullType method, and
	// fullType is the X of its "return &X{}", or "" for any other body.
	hasFullType bool
	fullType    string
}

// findMarked returns the +genduck types of the package in dir, in source order.
func findMarked(dir string) ([]declaration, error) {
	buildContext := build.Default
	buildContext.BuildTags = []string{gengo.StdBuildTag}
	pkg, err := buildContext.ImportDir(dir, 0)
	if err != nil {
		return nil, err
	}

	var marked []declaration
	fullTypes := map[string]string{}
	fset := token.NewFileSet()
	for _, name := range pkg.GoFiles {
		file, err := parser.ParseFile(fset, filepath.Join(dir, name), nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		previous := file.Name.End()
		for _, decl := range file.Decls {
			switch decl := decl.(type) {
			case *ast.FuncDecl:
				if decl.Name.Name == "GetFullType" && decl.Recv != nil && len(decl.Recv.List) == 1 {
					fullTypes[typeName(decl.Recv.List[0].Type)] = returnedType(decl.Body)
				}
			case *ast.GenDecl:
				marked = append(marked, markedSpecs(fset, file, decl, previous)...)
			}
			previous = decl.End()
		}
	}
	for i := range marked {
		marked[i].fullType, marked[i].hasFullType = fullTypes[marked[i].name]
	}
	return marked, nil
}

// markedSpecs reads every comment since the previous declaration, because
// markers usually stand in a block of their own above the doc comment.
func markedSpecs(fset *token.FileSet, file *ast.File, decl *ast.GenDecl, previous token.Pos) []declaration {
	var marked []declaration
	for _, spec := range decl.Specs {
		if spec, ok := spec.(*ast.TypeSpec); ok && hasMarker(file, previous, spec.Pos()) {
			marked = append(marked, declaration{
				name:    spec.Name.Name,
				at:      fset.Position(spec.Pos()),
				alias:   spec.Assign.IsValid(),
				generic: spec.TypeParams != nil,
			})
		}
		previous = spec.End()
	}
	return marked
}

func hasMarker(file *ast.File, from, to token.Pos) bool {
	for _, group := range file.Comments {
		if group.Pos() < from || group.End() > to {
			continue
		}
		for _, tag := range codetags.Extract("+", strings.Split(group.Text(), "\n"))["genduck"] {
			if tag != "genduck=false" {
				return true
			}
		}
	}
	return false
}

// typeName returns the X of X, *X and &X{}, and "" for anything else.
func typeName(expr ast.Expr) string {
	switch expr := expr.(type) {
	case *ast.Ident:
		return expr.Name
	case *ast.StarExpr:
		return typeName(expr.X)
	case *ast.UnaryExpr:
		if literal, ok := expr.X.(*ast.CompositeLit); ok {
			return typeName(literal.Type)
		}
	}
	return ""
}

func returnedType(body *ast.BlockStmt) string {
	if body == nil || len(body.List) != 1 {
		return ""
	}
	ret, ok := body.List[0].(*ast.ReturnStmt)
	if !ok || len(ret.Results) != 1 {
		return ""
	}
	address, ok := ret.Results[0].(*ast.UnaryExpr)
	if !ok {
		return ""
	}
	return typeName(address)
}
