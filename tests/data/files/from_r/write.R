# Wrote the files in this folder, with R 4.2: Rscript write.R
edges <- data.frame(left = c("a", "b", "c"), right = c("b", "c", "a"), weight = c(2, 1, 0.5))
trees <- data.frame(height = c(1, 3), girth = c(2, 4.5), kind = c("oak", "elm"))
for (name in c("edges", "trees")) {
  write.csv(get(name), paste0(name, "-csv.csv"))
  write.csv2(get(name), paste0(name, "-csv2.csv"))
  write.table(get(name), paste0(name, "-table.txt"))
  write.table(get(name), paste0(name, "-plain.tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
