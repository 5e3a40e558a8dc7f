// Command modzip writes to standard output the module zip that a proxy would
// serve for the HEAD of a git repository.
//
//	modzip REPOSITORY MODULE VERSION
package main

import (
	"log"
	"os"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: modzip REPOSITORY MODULE VERSION")
	}
	version := module.Version{Path: os.Args[2], Version: os.Args[3]}
	if err := zip.CreateFromVCS(os.Stdout, version, os.Args[1], "HEAD", ""); err != nil {
		log.Fatal(err)
	}
}
