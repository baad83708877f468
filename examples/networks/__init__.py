"""The examples' networks. Each needs only tensorweft, so that it runs in a page as it is."""
